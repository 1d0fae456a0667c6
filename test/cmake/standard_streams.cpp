// A Catch2 built with g++ 13 or later counts on the standard library to construct std::cout. That
// of g++ 12 does so only for a program that includes this header.
#include <iostream>

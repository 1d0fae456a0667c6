#include "client.hpp"

int main() {
  client::use_memory();
  client::use_files();
  client::use_c();
}

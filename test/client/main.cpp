#include "client.hpp"

int main() {
  client::use_core();
  client::use_debugging();
  client::use_interop();
}

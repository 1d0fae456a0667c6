#include "client.hpp"

int main() {
  client::use_core();
  client::use_debugging();
  client::use_interop();
  client::use_memory();
  client::use_files();
  client::use_c();
}

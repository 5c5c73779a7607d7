// A signal handler that is in place only while it is wanted.
#pragma once

#include <signal.h>

namespace emulator {

class Handler {
  int number;
  struct sigaction own{}, previous{};
  bool is_in_place = false;

 public:
  Handler(int number, int flags, void (*handle)(int)) : number(number) { own.sa_flags = flags, own.sa_handler = handle; }

  void use(bool wanted) {
    if (wanted == is_in_place) return;
    is_in_place = wanted;
    wanted ? sigaction(number, &own, &previous) : sigaction(number, &previous, nullptr);
  }
};

}  // namespace emulator

#include <utility>

// Much code for little source: fatlink leaves a file alone unless compressing frees whole pages.
template <unsigned... Round> unsigned mix(unsigned value, unsigned salt, std::integer_sequence<unsigned, Round...>) {
  unsigned steps[] = {value = (value ^ value >> 5) * 33 + Round + salt...};
  return steps[sizeof...(Round) - 1];
}

template <unsigned Rounds> unsigned mix(unsigned value, unsigned salt) {
  return mix(value, salt, std::make_integer_sequence<unsigned, Rounds>());
}

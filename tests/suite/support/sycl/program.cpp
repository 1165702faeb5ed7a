// program kernels|threads|library: uses its device code in that way, and exits 0 if the results are right.
#include <atomic>
#include <cstdio>
#include <sycl/detail/core.hpp>
#include <sycl/kernel_bundle.hpp>
#include <sycl/usm.hpp>
#include <thread>

#include "mix.h"

SYCL_EXTERNAL unsigned scramble(unsigned value);

constexpr unsigned KERNELS = 24;
template <unsigned N> class Own;

template <unsigned N> bool run_own(sycl::queue &queue, unsigned *value) {
  *value = 1;
  queue.single_task<Own<N>>([=] { *value = mix<100>(*value, N); }).wait();
  return *value == mix<100>(1, N);
}

// Threads meet at each image, so that several are the first to need it.
template <unsigned... N> bool share_images(sycl::queue &queue, std::integer_sequence<unsigned, N...>) {
  constexpr unsigned THREADS = 4;
  std::atomic<unsigned> arrived = 0, found = 0;
  std::vector<std::thread> threads;
  for (unsigned thread = 0; thread < THREADS; thread++)
    threads.emplace_back([&] {
      unsigned expected = 0;
      for (const auto &kernel : {sycl::get_kernel_id<Own<N>>()...}) {
        arrived++, expected += THREADS;
        while (arrived < expected) std::this_thread::yield();
        found += sycl::get_kernel_bundle<sycl::bundle_state::input>(queue.get_context(), {kernel}).has_kernel(kernel);
      }
    });
  for (auto &thread : threads) thread.join();
  // Naming each kernel's launch is what puts it into the program.
  bool (*launches[])(sycl::queue &, unsigned *) = {run_own<N>...};
  return found == THREADS * std::size(launches);
}

int main(int, char **arguments) try {
  sycl::queue queue(sycl::cpu_selector_v);
  auto *value = sycl::malloc_shared<unsigned>(1, queue);
  std::string use = arguments[1];
  if (use == "kernels") return !(run_own<0>(queue, value) && run_own<KERNELS - 1>(queue, value));
  if (use == "threads") return !share_images(queue, std::make_integer_sequence<unsigned, KERNELS>());
  *value = 1;
  queue.single_task([=] { *value = scramble(*value); }).wait();
  return *value != scramble(1);
} catch (const sycl::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

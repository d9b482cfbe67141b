// Adds two 16-element tensors into a third, 1,000 times. small_calls.py counts the instructions.
#include <eaves/eaves.h>

#include <cstdlib>

extern "C" __attribute__((noinline)) void counted(const eaves::Tensor& out, const eaves::Tensor& a,
                                                  const eaves::Tensor& b) {
  for (int i = 0; i < 1000; ++i) eaves::into(out, [&] { return eaves::add(a, b); });
}

int main() {
  float data[3][16] = {{1}, {2}};
  const eaves::Tensor a(data[0], 16);
  const eaves::Tensor b(data[1], 16);
  const eaves::Tensor out(data[2], 16);
  eaves::into(out, [&] { return eaves::sub(a, b); });  // Loads the module.
  eaves::add(a, b);                                    // Finds the kernel.
  counted(out, a, b);
  return data[2][0] == 3 ? EXIT_SUCCESS : EXIT_FAILURE;
}

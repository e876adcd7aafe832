// Runs a saved model through TVM's own runtime, which also takes sizes that are not fixed.
//
//     with_runtime FOLDER EXTENT... < input > output
//
// FOLDER has model.so and model.bin, from a .tvm file. The model has one input and one result,
// which here are raw float32. docs/deploying.md says how to build it.

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <new>
#include <vector>

using tvm::ffi::Module;
using tvm::ffi::Tensor;

struct Aligned {
  static constexpr std::align_val_t kBytes{64};  // which TVM's runtime asks of a tensor
  void AllocData(DLTensor* x) { x->data = operator new(tvm::ffi::GetDataSize(*x), kBytes); }
  void FreeData(DLTensor* x) { operator delete(x->data, kBytes); }
};

Tensor Read(std::istream&& from, std::vector<int64_t> shape, DLDataType dtype) {
  Tensor tensor = Tensor::FromNDAlloc(Aligned(), tvm::ffi::Shape(shape), dtype, {kDLCPU, 0});
  if (!from.read(static_cast<char*>(tensor.data_ptr()), tvm::ffi::GetDataSize(tensor))) {
    throw std::runtime_error("a file ends early");
  }
  return tensor;
}

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: with_runtime FOLDER EXTENT... < input > output");
  std::filesystem::path folder = std::filesystem::absolute(argv[1]);
  std::vector<int64_t> shape;
  for (int i = 2; i < argc; i++) shape.push_back(std::stoll(argv[i]));

  // A virtual machine serves one call at a time, so each calling thread needs its own.
  Module library = Module::LoadFromFile((folder / "model.so").string());
  Module machine = library->GetFunction("vm_load_executable").value()().cast<Module>();
  const int kPooledAllocator = 2;
  machine->GetFunction("vm_initialization").value()(int{kDLCPU}, 0, kPooledAllocator);

  int64_t size = std::filesystem::file_size(folder / "model.bin");
  Tensor weights = Read(std::ifstream(folder / "model.bin"), {size}, {kDLUInt, 8, 1});
  Tensor input = Read(std::istream(std::cin.rdbuf()), shape, {kDLFloat, 32, 1});

  // The weights follow the inputs. Several results would come as an Array<Tensor>.
  Tensor result = machine->GetFunction("main").value()(input, weights).cast<Tensor>();
  std::cout.write(static_cast<const char*>(result.data_ptr()), tvm::ffi::GetDataSize(result));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

// Runs a text export as TensorFlow Serving does: with no Python, and with XLA disabled.
//
//   native_loader MODEL INPUT_TENSOR OUTPUT_TENSOR OP_LIBRARY... < sentences

#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/tf_tstring.h"

namespace tensorflow {
void DisableXlaCompilation();
}

static void Check(TF_Status* status) {
  if (TF_GetCode(status) != TF_OK) {
    std::cerr << TF_Message(status) << "\n";
    std::exit(1);
  }
}

static TF_Output Find(TF_Graph* graph, const std::string& tensor) {
  const size_t colon = tensor.find(':');
  return {TF_GraphOperationByName(graph, tensor.substr(0, colon).c_str()),
          std::stoi(tensor.substr(colon + 1))};
}

int main(int argc, char** argv) {
  tensorflow::DisableXlaCompilation();
  TF_Status* status = TF_NewStatus();
  for (int i = 4; i < argc; ++i) {
    TF_LoadLibrary(argv[i], status);
    Check(status);
  }
  TF_Graph* graph = TF_NewGraph();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), nullptr, argv[1], &tag,
                                                     1, graph, nullptr, status);
  Check(status);

  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);
  const int64_t count = lines.size();
  TF_Tensor* request = TF_AllocateTensor(TF_STRING, &count, 1, count * sizeof(TF_TString));
  auto* texts = static_cast<TF_TString*>(TF_TensorData(request));
  for (int64_t i = 0; i < count; ++i) {
    TF_StringInit(&texts[i]);
    TF_StringCopy(&texts[i], lines[i].data(), lines[i].size());
  }

  const TF_Output input = Find(graph, argv[2]), output = Find(graph, argv[3]);
  TF_Tensor* reply = nullptr;
  TF_SessionRun(session, nullptr, &input, &request, 1, &output, &reply, 1, nullptr, 0, nullptr,
                status);
  Check(status);
  const auto* translations = static_cast<TF_TString*>(TF_TensorData(reply));
  for (int64_t i = 0; i < count; ++i) {
    std::cout.write(TF_StringGetDataPointer(&translations[i]), TF_StringGetSize(&translations[i]));
    std::cout << "\n";
  }
}

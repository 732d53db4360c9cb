# Catch2 cases that cannot run against the system's packages, by program and the start of the name.
# CTest shows them as one skipped entry a program.

# They use newer operators, functions, text syntax or test data than Debian 12's ONNX has.
if(ONNX_VERSION VERSION_LESS 1.22)
  list(APPEND skipped_dialect_tests
    "Untidy models load with a warning"
    "A sequence is copied without Identity"
    "Different sizes never share a name"
    "Damaged files are refused or read"
    "Nodes are checked against their schemas"
    "Types flow through ONNX's inference"
    "An operator expands to its function"
    "ONNX's test models mean the same"
    "products and convolutions count their multiply-adds"
    "Writing to memory gives the warnings"
    "The manual's test runs a folder of pass tests")
  list(APPEND skipped_thread_tests "separate contexts work on several threads")
endif()

# The other cases that need the runtime skip themselves. These would do so inside an assertion.
if(NOT TENON_ONNXRUNTIME_INCLUDE_DIR)
  list(APPEND skipped_dialect_tests
    "a motif exposes a wrong rule"
    "what proves nothing is neither a pass nor an alarm"
    "reducing reaches into blocks")
endif()

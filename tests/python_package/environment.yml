# What the tests of from_torch need. ./dev test-torch creates it.
name: tenon-torch
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pytorch=2.10=cpu*
  - torchvision=*=cpu*
  - transformers
  - safetensors
  - onnx
  - onnxruntime=*=*cpu
  - pytest
  - pytest-xdist

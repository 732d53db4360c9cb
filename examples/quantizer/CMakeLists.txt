cmake_minimum_required(VERSION 3.25)
project(Quantizer LANGUAGES CXX)

find_package(Tenon 0.1 REQUIRED COMPONENTS debug)

add_library(quantizer MODULE quantizer.cc)
set_target_properties(quantizer PROPERTIES PREFIX "")
target_link_libraries(quantizer PRIVATE tenon::debug)

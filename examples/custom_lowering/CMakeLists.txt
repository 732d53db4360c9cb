cmake_minimum_required(VERSION 3.25)
project(CustomLowering LANGUAGES CXX)

find_package(Tenon 0.1 REQUIRED COMPONENTS torch)

add_library(custom_lowering MODULE custom_lowering.cc)
set_target_properties(custom_lowering PROPERTIES PREFIX "")
target_link_libraries(custom_lowering PRIVATE tenon::torch)

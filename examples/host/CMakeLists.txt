cmake_minimum_required(VERSION 3.25)
project(Host LANGUAGES CXX)

find_package(Tenon 0.1 REQUIRED COMPONENTS tenon)

add_executable(deploy deploy.cc)
target_link_libraries(deploy PRIVATE tenon::tenon)

cmake_minimum_required(VERSION 3.25)
project(CoreUser LANGUAGES CXX)

find_package(Tenon 0.1 REQUIRED COMPONENTS core)

add_executable(core_user core_user.cc)
target_link_libraries(core_user PRIVATE tenon::core)

# A project of its own, which needs only an installed quern: cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(quern_examples C CXX)

find_package(quern 0.1 REQUIRED)

add_executable(answer answer.c)
target_link_libraries(answer PRIVATE quern::quern)

add_executable(chat chat.cpp)
target_compile_features(chat PRIVATE cxx_std_17)
target_link_libraries(chat PRIVATE quern::quern)

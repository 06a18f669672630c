cmake_minimum_required(VERSION 3.20)
project(embed LANGUAGES C)

find_package(tensortach 0.1 CONFIG REQUIRED)
add_executable(embed main.c)
target_link_libraries(embed PRIVATE tensortach::tensortach)

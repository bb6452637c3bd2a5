# libquern, and all that `cmake --install` puts in place. The tree can be moved, since no file names its prefix.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(exports ${PROJECT_SOURCE_DIR}/src/capi/exports.map)
add_library(libquern SHARED $<TARGET_OBJECTS:quern_capi>)
target_link_libraries(libquern PRIVATE quern_capi)
target_link_options(libquern PRIVATE -Wl,--version-script=${exports})
if(NOT QUERN_SANITIZE)
    target_link_options(libquern PRIVATE -Wl,-z,defs)
endif()
target_include_directories(libquern INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(libquern PROPERTIES OUTPUT_NAME quern EXPORT_NAME quern SOVERSION 0 LINK_DEPENDS ${exports})

install(TARGETS quern COMPONENT runtime)
install(TARGETS libquern EXPORT quern LIBRARY COMPONENT runtime NAMELINK_COMPONENT development)
if(TARGET quern_mpi)
    install(TARGETS quern_mpi DESTINATION lib/quern COMPONENT runtime) # where the program looks for it
endif()

install(DIRECTORY include/quern TYPE INCLUDE COMPONENT development)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/quern)
install(EXPORT quern NAMESPACE quern:: FILE quern-config.cmake DESTINATION ${package} COMPONENT development)
write_basic_package_version_file(generated/quern-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/generated/quern-config-version.cmake DESTINATION ${package} COMPONENT development)
file(RELATIVE_PATH QUERN_HEADERS_FROM_PC ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/quern.pc.in generated/quern.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/generated/quern.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT development)

# The program writes these itself, from its flags.
function(quern_install_output path)
    cmake_path(GET path FILENAME name)
    cmake_path(GET path PARENT_PATH folder)
    set(file ${PROJECT_BINARY_DIR}/generated/shell/${name})
    list(JOIN ARGN " " arguments)
    install(CODE "file(MAKE_DIRECTORY \"${PROJECT_BINARY_DIR}/generated/shell\")
                  execute_process(COMMAND \"$<TARGET_FILE:quern>\" ${arguments} OUTPUT_FILE \"${file}\"
                                  COMMAND_ERROR_IS_FATAL ANY)" COMPONENT shell)
    install(FILES ${file} DESTINATION ${folder} COMPONENT shell)
endfunction()
if(NOT CMAKE_CROSSCOMPILING)
    quern_install_output(${CMAKE_INSTALL_MANDIR}/man1/quern.1 --man-page)
    quern_install_output(${CMAKE_INSTALL_DATADIR}/bash-completion/completions/quern --completion bash)
    quern_install_output(${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions/_quern --completion zsh)
    quern_install_output(${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d/quern.fish --completion fish)
endif()

# The chat page is part of the program: web/ and the system's marked become one generated source file.

# quern_embed_page(TARGET) adds the definition of quern::server::page_files() to TARGET.
function(quern_embed_page target)
    set(prefixes ${CMAKE_PREFIX_PATH} /usr/local /usr)
    find_file(QUERN_MARKED NAMES marked.min.js marked.umd.js PATHS ${prefixes} NO_DEFAULT_PATH
              PATH_SUFFIXES share/javascript/marked lib/node_modules/marked DOC "The browser build of marked")
    if(NOT QUERN_MARKED)
        message(FATAL_ERROR "The chat page needs marked; install libjs-marked, or set QUERN_MARKED to marked.min.js")
    endif()

    set(web ${PROJECT_SOURCE_DIR}/web)
    file(GLOB names CONFIGURE_DEPENDS RELATIVE ${web} ${web}/*.html ${web}/*.css ${web}/*.js ${web}/*.svg)
    list(TRANSFORM names PREPEND ${web}/ OUTPUT_VARIABLE paths)
    list(APPEND names marked.js)
    list(APPEND paths ${QUERN_MARKED})

    set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embed_page.cmake)
    set(source ${CMAKE_CURRENT_BINARY_DIR}/generated/page_files.cpp)
    add_custom_command(
        OUTPUT ${source}
        COMMAND ${CMAKE_COMMAND} "-DNAMES=${names}" "-DPATHS=${paths}" -DOUTPUT=${source} -P ${script}
        DEPENDS ${paths} ${script}
        COMMENT "Embedding the chat page"
        VERBATIM)
    target_sources(${target} PRIVATE ${source})
endfunction()

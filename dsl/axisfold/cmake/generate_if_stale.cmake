# Runs the command in COMMAND_FILE, unless BASE.stamp is newer than that file and all in BASE.d,
# and all that OUTPUTS_FILE lists is there.

set(stale TRUE)
if(EXISTS "${BASE}.d")
  file(READ "${BASE}.d" rule)
  string(REGEX REPLACE "\n\n.*" "" rule "${rule}")
  string(REPLACE " \\\n  " ";" rule "${rule}")
  string(REGEX REPLACE "\\\\([ #])" "\\1" rule "${rule}")
  string(REPLACE "$$" "$" inputs "${rule}")
  list(POP_FRONT inputs) # the rule's target
  set(stale FALSE)
  foreach(input IN LISTS inputs ITEMS "${COMMAND_FILE}")
    if("${input}" IS_NEWER_THAN "${BASE}.stamp") # also if either is missing
      set(stale TRUE)
    endif()
  endforeach()
endif()
file(READ "${OUTPUTS_FILE}" outputs)
string(STRIP "${outputs}" outputs)
foreach(output IN LISTS outputs)
  if(NOT EXISTS "${output}")
    set(stale TRUE)
  endif()
endforeach()

if(stale)
  message(STATUS "Generating the kernels of ${TARGET}")
  file(READ "${COMMAND_FILE}" command)
  string(STRIP "${command}" command)
  execute_process(COMMAND ${command} COMMAND_ERROR_IS_FATAL ANY)
  file(TOUCH "${BASE}.stamp")
endif()

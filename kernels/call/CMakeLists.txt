sdpa_module(sdpa_call libsdpa_call SOURCES builtin.cpp call.cpp)

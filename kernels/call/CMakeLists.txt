sdpa_module(sdpa_call libsdpa_call SOURCES call.cpp)

sdpa_library(sdpa_gate PUBLIC sdpa_analysis PRIVATE Boost::headers)

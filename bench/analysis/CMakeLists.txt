sdpa_library(sdpa_analysis PUBLIC sdpa_results)

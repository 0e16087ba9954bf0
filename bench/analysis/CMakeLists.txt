sdpa_library(sdpa_analysis PUBLIC sdpa_results PRIVATE sdpa_config)

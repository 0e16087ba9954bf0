sdpa_library(sdpa_report
  PUBLIC sdpa_results
  PRIVATE benchmark::benchmark fmt::fmt nlohmann_json::nlohmann_json)

sdpa_embed(sdpa_report vega "${SDPA_DEPS}/vega.js")
sdpa_embed(sdpa_report page_shell page/shell.html)
sdpa_embed(sdpa_report page_style page/style.css)
sdpa_embed(sdpa_report page_dom page/dom.js)
sdpa_embed(sdpa_report page_charts page/charts.js)
sdpa_embed(sdpa_report page_document page/document.js)
foreach(script report_charts report_results report_main compare_main history_main)
  sdpa_embed(sdpa_report ${script} page/${script}.js)
endforeach()

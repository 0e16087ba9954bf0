sdpa_unit_test(gate_test LIBRARIES sdpa_gate)

name: My laptop
driver_name: Laptop GPU
source: Made up.
unconfirmed: Everything.
compute_capability: 8.0
SM_count: 20
freq_GHz: 2
DRAM_capacity: 8589934592
DRAM_byte_per_cycle: 150
SRAM_capacity: 4194304
SRAM_byte_per_cycle: 1024
MAC_per_cycle_fp32_sm: 1280
MAC_per_cycle_fp64_sm: 40
MAC_per_cycle_fp16_tc: 10240
launch_overhead_us: 4
time_model:
  DRAM_cycles: 600
  DRAM_efficiency: 0.9

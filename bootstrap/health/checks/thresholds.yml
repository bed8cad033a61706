---
# The first entry whose pattern is in the model's name fills in what the last one has.
# NVLinks are given only for boards that always have them; cards that take a bridge are left to their peers.
gpus:
  - {pattern: 'V100-SXM', nvlinks: 6, temperature: 83, memory_temperature: 85}
  - {pattern: 'A100-SXM', nvlinks: 12, temperature: 85}
  - {pattern: 'A800-SXM', nvlinks: 8, temperature: 85}
  - {pattern: 'NVL|PCIe|PCIE'}
  # A Grace board's GPUs reach the processor by NVLink-C2C, and keep only a token PCIe link.
  - {pattern: 'GB200|GB300', nvlinks: 18, pcie_matters: false}
  - {pattern: 'GH200', pcie_matters: false}
  - {pattern: 'H100|H200|B200|B300', nvlinks: 18}
  - {pattern: '', nvlinks: 0, temperature: 87, memory_temperature: 95, remapped_rows: 8, pcie_matters: true}

# By link layer, the most that each counter may show. They count from the driver's load, and healthy ports
# gather a few errors while their links train.
links:
  InfiniBand:
    link_downed: 10
    link_error_recovery: 10
    local_link_integrity_errors: 10
    symbol_error: 120
    port_rcv_errors: 1000
    port_rcv_remote_physical_errors: 1000
  Ethernet:
    link_downed: 10
    symbol_error: 120
    port_rcv_errors: 1000

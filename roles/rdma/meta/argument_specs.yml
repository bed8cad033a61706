---
argument_specs:
  main:
    short_description: RDMA drivers and libraries, memlock, GPUDirect and PCIe ACS
    options:
      rdma_driver:
        type: str
        choices: [inbox, doca, preinstalled]
        description: The kernel's own RDMA drivers, NVIDIA's DOCA-OFED, or whatever the host's image came with.
      doca_version:
        type: str
        description: The exact DOCA release, such as 3.2.3. Needed with rdma_driver=doca.
      doca_repository_url:
        type: str
        description: The folder that holds DOCA's releases.
      doca_key_fingerprints:
        type: list
        elements: str
        description: The keys that may sign the DOCA repository.
      gpudirect:
        type: str
        choices: [auto, dmabuf, peermem]
        description: >-
          How adapters reach GPU memory. auto leaves it to dma-buf and warns where that cannot work;
          dmabuf refuses there instead; peermem loads nvidia-peermem, which needs DOCA-OFED.
      pcie_acs_off:
        type: bool
        description: Turns PCIe ACS off at every boot, so that GPUs and adapters talk directly. For bare metal only.
      bootstrap_rdma_kernel:
        type: str
        description: The running kernel, which DOCA's modules are built for.

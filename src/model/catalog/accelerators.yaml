# The built-in catalogue. docs/catalog.md describes the format, which --catalog files share.
accelerators:
  - name: tpu-v3-device
    typePrefix: v3
    coresPerChip: 2
    machines:
      - {name: ct3-hightpu-4t, chips: 4, cpus: 96, memoryGiB: 340, topologies: [2x2]}

  - name: tpu-v3-slice
    typePrefix: v3
    coresPerChip: 2
    machines:
      - name: ct3p-hightpu-4t
        chips: 4
        cpus: 48
        memoryGiB: 340
        topologies: [4x4, 4x8, 8x8, 8x16, 16x16, 16x32, 32x32]

  - name: tpu-v4-lite-device
    typePrefix: v4lite
    coresPerChip: 1
    machines:
      - {name: ct4l-hightpu-4t, chips: 4, cpus: 48, memoryGiB: 340, topologies: [2x2]}

  - name: tpu-v4-podslice
    typePrefix: v4
    coresPerChip: 2
    machines:
      - name: ct4p-hightpu-4t
        chips: 4
        cpus: 240
        memoryGiB: 407
        topologies: [2x2x1, 2x2x2, 2x2x4, 2x4x4]
        cubes: {maxChips: 3072, toleratedChips: 4096, toleratesUnsorted: true}

  - name: tpu-v5-lite-device
    typePrefix: v5lite
    coresPerChip: 1
    machines:
      - {name: ct5l-hightpu-1t, chips: 1, cpus: 24, memoryGiB: 48, topologies: [1x1]}
      - {name: ct5l-hightpu-4t, chips: 4, cpus: 112, memoryGiB: 192, topologies: [2x2]}
      - {name: ct5l-hightpu-8t, chips: 8, cpus: 224, memoryGiB: 384, topologies: [2x4]}

  - name: tpu-v5-lite-podslice
    typePrefix: v5litepod
    coresPerChip: 1
    machines:
      - {name: ct5lp-hightpu-1t, chips: 1, cpus: 24, memoryGiB: 48, topologies: [1x1]}
      - name: ct5lp-hightpu-4t
        chips: 4
        cpus: 112
        memoryGiB: 192
        topologies: [2x2, 2x4, 4x4, 4x8, 8x8, 8x16, 16x16]
      - {name: ct5lp-hightpu-8t, chips: 8, cpus: 224, memoryGiB: 384, topologies: [2x4]}

  - name: tpu-v5p-slice
    typePrefix: v5p
    coresPerChip: 2
    machines:
      - name: ct5p-hightpu-4t
        chips: 4
        cpus: 208
        memoryGiB: 448
        topologies: [2x2x1, 2x2x2, 2x2x4, 2x4x4]
        cubes: {maxChips: 6144, toleratedChips: 8960}

  - name: tpu-v6e-slice
    typePrefix: v6e
    coresPerChip: 1
    machines:
      - {name: ct6e-standard-1t, chips: 1, cpus: 44, memoryGiB: 176, topologies: [1x1]}
      - name: ct6e-standard-4t
        chips: 4
        cpus: 180
        memoryGiB: 720
        topologies: [2x2, 2x4, 4x4, 4x8, 8x8, 8x16, 16x16]
      - {name: ct6e-standard-8t, chips: 8, cpus: 180, memoryGiB: 1440, topologies: [2x4]}

  - name: tpu7
    typePrefix: tpu7
    coresPerChip: 2
    severalContainers: true
    machines:
      - {name: tpu7-standard-1t, chips: 1, cpus: 56, memoryGiB: 240, topologies: [1x1x1]}
      - name: tpu7-standard-4t
        chips: 4
        cpus: 224
        memoryGiB: 960
        topologies: [2x2x1, 2x2x2, 2x2x4, 2x4x4]
        cubes: {maxChips: 256}

  - name: tpu7x
    typePrefix: tpu7x
    coresPerChip: 2
    severalContainers: true
    machines:
      - {name: tpu7x-standard-1t, chips: 1, cpus: 56, memoryGiB: 240, topologies: [1x1x1]}
      - name: tpu7x-standard-4t
        chips: 4
        cpus: 224
        memoryGiB: 960
        topologies: [2x2x1, 2x2x2, 2x2x4, 2x4x4]
        cubes: {maxChips: 9216}
      - {name: tpu7x-ultranet-4t, chips: 4, cpus: 224, memoryGiB: 960, topologies: [2x2x1]}

---
# Grafana's dashboard model, as YAML. The dashboard uses the chart's default data source.
uid: bootstrap-gpus
title: GPUs
schemaVersion: 39
refresh: 1m
time: {from: now-6h, to: now}
templating:
  list:
    - name: node
      type: query
      query: label_values(DCGM_FI_DEV_GPU_TEMP, node)
      refresh: 2
      sort: 1
      multi: true
      includeAll: true
      allValue: .*
      current: {text: All, value: $__all}
panels:
  - id: 1
    title: GPUs
    type: stat
    gridPos: {x: 0, "y": 0, w: 6, h: 4}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - refId: A
        expr: count(count by (UUID) (DCGM_FI_DEV_GPU_TEMP{node=~"$node"}))
        instant: true
  - id: 2
    title: GPUs that a pod holds
    type: stat
    gridPos: {x: 6, "y": 0, w: 6, h: 4}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - refId: A
        expr: >-
          count(count by (UUID) (DCGM_FI_DEV_FB_FREE{node=~"$node", exported_namespace!=""})) or vector(0)
        instant: true
  - id: 3
    title: Mean use
    type: stat
    gridPos: {x: 12, "y": 0, w: 6, h: 4}
    fieldConfig: {defaults: {unit: percentunit}}
    targets:
      - refId: A
        expr: >-
          avg(avg by (node, gpu) (max by (node, gpu, GPU_I_ID) (
            DCGM_FI_DEV_GPU_UTIL{node=~"$node", GPU_I_ID=""} / 100
            or DCGM_FI_PROF_GR_ENGINE_ACTIVE{node=~"$node", GPU_I_ID!=""})))
        instant: true
  - id: 4
    title: Power
    type: stat
    gridPos: {x: 18, "y": 0, w: 6, h: 4}
    fieldConfig: {defaults: {unit: watt}}
    targets:
      - refId: A
        expr: sum(max by (UUID) (DCGM_FI_DEV_POWER_USAGE{node=~"$node"}))
        instant: true
  - id: 5
    title: Use
    type: timeseries
    gridPos: {x: 0, "y": 4, w: 12, h: 8}
    fieldConfig: {defaults: {unit: percentunit}}
    targets:
      - refId: A
        expr: >-
          max by (node, gpu, GPU_I_ID) (
            DCGM_FI_DEV_GPU_UTIL{node=~"$node", GPU_I_ID=""} / 100
            or DCGM_FI_PROF_GR_ENGINE_ACTIVE{node=~"$node", GPU_I_ID!=""})
        legendFormat: "{{node}} GPU {{gpu}} {{GPU_I_ID}}"
  - id: 6
    title: Memory used
    type: timeseries
    gridPos: {x: 12, "y": 4, w: 12, h: 8}
    fieldConfig: {defaults: {unit: mbytes}}
    targets:
      - refId: A
        expr: max by (node, gpu, GPU_I_ID) (DCGM_FI_DEV_FB_USED{node=~"$node"})
        legendFormat: "{{node}} GPU {{gpu}} {{GPU_I_ID}}"
  - id: 7
    title: GPUs that each team has a pod on
    type: timeseries
    gridPos: {x: 0, "y": 12, w: 12, h: 8}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - refId: A
        expr: >-
          count by (exported_namespace) (
            count by (exported_namespace, UUID) (DCGM_FI_DEV_FB_FREE{node=~"$node", exported_namespace!=""}))
        legendFormat: "{{exported_namespace}}"
  - id: 8
    title: Tensor cores active
    type: timeseries
    gridPos: {x: 12, "y": 12, w: 12, h: 8}
    fieldConfig: {defaults: {unit: percentunit}}
    targets:
      - refId: A
        expr: max by (node, gpu, GPU_I_ID) (DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{node=~"$node"})
        legendFormat: "{{node}} GPU {{gpu}} {{GPU_I_ID}}"
  - id: 9
    title: Temperature
    type: timeseries
    gridPos: {x: 0, "y": 20, w: 12, h: 8}
    fieldConfig: {defaults: {unit: celsius}}
    targets:
      - refId: A
        expr: max by (node, gpu) (DCGM_FI_DEV_GPU_TEMP{node=~"$node"})
        legendFormat: "{{node}} GPU {{gpu}}"
  - id: 10
    title: Power by node
    type: timeseries
    gridPos: {x: 12, "y": 20, w: 12, h: 8}
    fieldConfig: {defaults: {unit: watt}}
    targets:
      - refId: A
        expr: sum by (node) (max by (node, gpu) (DCGM_FI_DEV_POWER_USAGE{node=~"$node"}))
        legendFormat: "{{node}}"
  - id: 11
    title: Xid errors in 5 minutes
    type: timeseries
    gridPos: {x: 0, "y": 28, w: 12, h: 8}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - refId: A
        expr: max by (node, gpu, xid) (DCGM_EXP_XID_ERRORS_COUNT{node=~"$node", xid!=""})
        legendFormat: "{{node}} GPU {{gpu}} Xid {{xid}}"
  - id: 12
    title: Uncorrectable ECC errors
    type: timeseries
    gridPos: {x: 12, "y": 28, w: 12, h: 8}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - refId: A
        expr: max by (node, gpu) (DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{node=~"$node"})
        legendFormat: "{{node}} GPU {{gpu}}"

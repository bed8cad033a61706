---
argument_specs:
  main:
    short_description: Serves the API on a virtual IP
    options:
      api_vip_router_id:
        type: int
        description: The VRRP router id, 1 to 255. No other virtual IP on the subnet may use it.
      bootstrap_interface:
        type: str
        description: The interface that has the node's address.

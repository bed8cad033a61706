---
api_vip_router_id: 51

bootstrap_interface: "{{ ansible_facts.default_ipv4.interface }}"

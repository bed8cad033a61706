"""Working from an offline bundle: what an inventory needs, checking a bundle, and handing it to the hosts."""

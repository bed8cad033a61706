"""The offline bundle on a host: the service that serves it, and the copy that each control plane keeps."""

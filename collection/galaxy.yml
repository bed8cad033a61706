---
namespace: bootstrap
name: cluster
# build.py puts the package's version here.
version: 0.0.0
readme: README.md
authors: [The bootstrap maintainers]
description: Roles that turn bare-metal servers into a Kubernetes GPU cluster
license: [Apache-2.0]
tags: [infrastructure, linux, kubernetes, gpu]

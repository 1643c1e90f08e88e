# One class for each profile. `construct-runc install containerd` registers these handlers on a node.

# The agent profile: coding agents and browsers.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: construct-runc
handler: construct-runc
---
# Untrusted code without a browser.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: construct-runc-strict
handler: construct-runc-strict
---
# Servers and package managers, which write to their image and change users.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: construct-runc-service
handler: construct-runc-service
---
# Agents that bring their own bubblewrap sandbox.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: construct-runc-nested
handler: construct-runc-nested

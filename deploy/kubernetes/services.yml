# Clients call this one. Any ready replica can answer.
apiVersion: v1
kind: Service
metadata:
  name: shoal-verifier
spec:
  selector:
    app.kubernetes.io/name: shoal-verifier
  ports:
    - { name: grpc, port: 7410, targetPort: grpc }
    - { name: https, port: 7411, targetPort: https }
---
# This one names each replica, for Prometheus to scrape them all.
apiVersion: v1
kind: Service
metadata:
  name: shoal-verifier-replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: shoal-verifier
  ports:
    - { name: https, port: 7411, targetPort: https }

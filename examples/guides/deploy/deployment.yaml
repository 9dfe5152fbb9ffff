apiVersion: apps/v1
kind: Deployment
metadata:
  name: stock
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: stock}
  template:
    metadata:
      labels: {app: stock}
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: stock
          image: registry.example.com/stock:1.0.0
          args: [run, --config, /etc/stock/stock.yaml]
          env:
            - {name: NATS_URL, value: "nats://nats:4222"}
            - {name: PROBE_ADDRESS, value: ":9464"}
          ports:
            - {name: probes, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 2
            failureThreshold: 20
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/stock}
      volumes:
        - name: config
          configMap: {name: stock}

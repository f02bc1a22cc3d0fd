{{- $coordinators := include "staddle.labels" (list . "coordinator") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- $coordinators | nindent 4 }}
  ports:
    - {name: postgresql, port: 5439}
    - {name: https, port: 8439}
    - {name: flight, port: 9439}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "staddle.coordinator" . }}
spec:
  clusterIP: None
  # Coordinators must find each other to elect the leader that makes them ready.
  publishNotReadyAddresses: true
  selector: {{- $coordinators | nindent 4 }}
  ports:
    - {name: cluster, port: 7439}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-worker
spec:
  clusterIP: None
  selector: {{- include "staddle.labels" (list . "worker") | nindent 4 }}
  ports:
    - {name: exchange, port: 7440}

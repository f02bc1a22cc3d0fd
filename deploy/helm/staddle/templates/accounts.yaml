{{- $coordinator := include "staddle.coordinator" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $coordinator }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-worker
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $coordinator }}
rules:
  - apiGroups: [apps]
    resources: [statefulsets/scale]
    verbs: [patch]
    # An empty list would mean every name. The schema prevents it by requiring the default warehouse.
    resourceNames:
      {{- range $name, $_ := .Values.warehouses }}
      - {{ include "staddle.warehouse" (list $ $name) }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $coordinator }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $coordinator }}}
subjects:
  - {kind: ServiceAccount, name: {{ $coordinator }}, namespace: {{ quote .Release.Namespace }}}

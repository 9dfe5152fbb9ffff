FROM gcr.io/distroless/static:nonroot
COPY bin/stock /stock
ENTRYPOINT ["/stock"]

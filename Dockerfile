FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /clickhouse-backup ./cmd/clickhouse-backup

FROM alpine:3.22
# ClickHouse's image runs as 101:101. This one stays root by default, so that it can work on files of any owner.
RUN addgroup -S -g 101 clickhouse \
    && adduser -S -H -u 101 -G clickhouse -h /var/lib/clickhouse -s /bin/bash clickhouse \
    && apk add --no-cache bash ca-certificates curl tzdata
COPY cmd/clickhouse-backup/packaging/entrypoint.sh /entrypoint.sh
COPY --from=build /clickhouse-backup /bin/clickhouse-backup
EXPOSE 7171
ENTRYPOINT ["/entrypoint.sh"]

version: "2"

run:
  build-tags: [services, peer]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - funlen
    - gocritic
    - godox
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # Imports point down: front ends, operations, places, repositories, mechanisms, leaves.
    depguard:
      rules:
        below-front-ends:
          files: ["**/pkg/{backup,restore,verify,storage,manifest,config,metadata,progress}/**", "**/pkg/internal/{catalog,cluster,custom,doctor,extras,prune,rebase,watch,places,pack,subset,embedded,clickhouse,keeper,local,objectdisk,remote,archive,buffers,crypt,folderstore,fsutil,objectstore,part,pool,serverconfig,stores,transfer,ddl,layout,selector,suggest}/**", "!$test"]
          deny:
            - {pkg: clickhouse-backup/pkg/command, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/server$, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/server/, desc: it is in a higher layer}
        below-operations:
          files: ["**/pkg/{storage,manifest,config,metadata,progress}/**", "**/pkg/internal/{places,pack,subset,embedded,clickhouse,keeper,local,objectdisk,remote,archive,buffers,crypt,folderstore,fsutil,objectstore,part,pool,serverconfig,stores,transfer,ddl,layout,selector,suggest}/**", "!$test"]
          deny:
            - {pkg: clickhouse-backup/pkg/backup, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/restore, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/verify, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/catalog, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/cluster, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/custom, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/doctor, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/extras, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/prune, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/rebase, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/watch, desc: it is in a higher layer}
        below-places:
          files: ["**/pkg/{storage,manifest,config,metadata,progress}/**", "**/pkg/internal/{clickhouse,keeper,local,objectdisk,remote,archive,buffers,crypt,folderstore,fsutil,objectstore,part,pool,serverconfig,stores,transfer,ddl,layout,selector,suggest}/**", "!$test"]
          deny:
            - {pkg: clickhouse-backup/pkg/internal/places, desc: it is in a higher layer}
        below-repositories:
          files: ["**/pkg/{storage,manifest,config,metadata,progress}/**", "**/pkg/internal/{archive,buffers,crypt,folderstore,fsutil,objectstore,part,pool,serverconfig,stores,transfer,ddl,layout,selector,suggest}/**", "!$test"]
          deny:
            - {pkg: clickhouse-backup/pkg/internal/clickhouse, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/keeper, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/local, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/objectdisk, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/remote, desc: it is in a higher layer}
        below-mechanisms:
          files: ["**/pkg/{config,metadata,progress}/**", "**/pkg/internal/{ddl,layout,selector,suggest}/**", "!$test"]
          deny:
            - {pkg: clickhouse-backup/pkg/storage, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/manifest, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/archive, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/fsutil, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/part, desc: it is in a higher layer}
            - {pkg: clickhouse-backup/pkg/internal/stores, desc: it is in a higher layer}
    funlen:
      lines: 60
      statements: -1
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disableStutteringCheck, disableChecksOnMethods]
        - name: file-length-limit
          arguments: [{max: 450}]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unexported-return
        - name: unreachable-code
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [funlen, bodyclose]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

version: "2"

run:
  timeout: 10m
  # These only add tests. "faults" replaces a file, so .ci/run lints it apart.
  build-tags: [aft, measure, release]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - misspell
    - nolintlint
    - revive
    - unconvert
    - wastedassign
  settings:
    staticcheck:
      # ST1005: errors for people are whole sentences, with a cause and a remedy.
      checks: [all, -ST1005, -QF1001, -QF1008]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-return
        - name: exported
          arguments: [disableChecksOnMethods, disableChecksOnConstants, disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: unreachable-code
    depguard:
      # Data flows one way: cli, door, client, wire, runner. Tests may join the layers.
      rules:
        door:
          files: ["**/internal/door/**", "!$test"]
          deny:
            - &cli {pkg: github.com/cortexkit/ck-motor/internal/cli$, desc: only cmd imports the command line}
            - &runner {pkg: github.com/cortexkit/ck-motor/internal/runner, desc: the runner is reached only through wire}
        client:
          files: ["**/internal/client/**", "!$test"]
          deny:
            - *cli
            - &door {pkg: github.com/cortexkit/ck-motor/internal/door, desc: only the command line imports a door}
            - *runner
        runner:
          files: ["**/internal/runner/**", "!$test"]
          deny:
            - *cli
            - *door
            - &client {pkg: github.com/cortexkit/ck-motor/internal/client, desc: the client is reached only through a door}
        shared:
          files:
            - "**/internal/**"
            - "!**/internal/cli/**"
            - "!**/internal/door/**"
            - "!**/internal/client/**"
            - "!**/internal/runner/**"
            - "!**/internal/testrig/**"
            - "!$test"
          deny: [*cli, *door, *client, *runner]
        product:
          files: ["**/cmd/**", "**/internal/**", "!**/internal/testrig/**", "!$test"]
          deny:
            - {pkg: github.com/cortexkit/ck-motor/internal/testrig, desc: the rig stays out of the binary}
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

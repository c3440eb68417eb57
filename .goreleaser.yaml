# Builds the release archives and Debian packages into dist/. See docs/install.md.
version: 2
project_name: ck-motor

env:
  - CGO_ENABLED=0

before:
  hooks:
    - mkdir -p .tools/completions
    - sh -c 'for shell in bash zsh fish; do go run -trimpath ./cmd/ck-motor completion $shell >.tools/completions/ck-motor.$shell || exit; done'

builds:
  - &client
    id: client
    main: ./cmd/ck-motor
    binary: ck-motor
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    mod_timestamp: "{{ .CommitTimestamp }}"
    ldflags:
      - -s -w
      - -X github.com/cortexkit/ck-motor/internal/build.version={{ .Version }}
      - -X github.com/cortexkit/ck-motor/internal/build.commit={{ .FullCommit }}
  - <<: *client
    id: mcp
    main: ./cmd/ck-motor-mcp
    binary: ck-motor-mcp
  - <<: *client
    id: nomad
    main: ./cmd/ck-motor-nomad
    binary: ck-motor-nomad
  # The same program for each machine that can be a runner. Every archive carries all four.
  - <<: *client
    id: runners
    binary: runners/ck-motor-{{ .Os }}-{{ .Arch }}
    goos: [linux, windows]
    no_unique_dist_dir: true

archives:
  - ids: [client, mcp, nomad]
    wrap_in_directory: true
    builds_info: &root {owner: root, group: root}
    files:
      - {src: "dist/runners/*", dst: runners, strip_parent: true, info: *root}
      - {src: ".tools/completions/*", dst: completions, strip_parent: true, info: *root}
      - {src: "docs/*", info: *root}
      - {src: "skills/**/*", info: *root}
      - {src: README.md, info: *root}
      - {src: LICENSE, info: *root}

nfpms:
  - ids: [client, mcp, nomad]
    formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    description: |-
      Run a command from a git checkout on another machine
      motor runs a command on exactly the files that a checkout has now, at the same
      path, with warm build state, in a sandbox, and at most once.
    maintainer: The ck-motor authors
    license: MIT
    section: devel
    dependencies: [git, openssh-client]
    contents:
      - {src: "dist/runners/*", dst: /usr/lib/ck-motor/runners/}
      - {src: .tools/completions/ck-motor.bash, dst: /usr/share/bash-completion/completions/ck-motor}
      - {src: .tools/completions/ck-motor.zsh, dst: /usr/share/zsh/vendor-completions/_ck-motor}
      - {src: .tools/completions/ck-motor.fish, dst: /usr/share/fish/vendor_completions.d/ck-motor.fish}
      - {src: internal/runner/sandbox/ck-motor.apparmor, dst: /etc/apparmor.d/ck-motor, type: config}
      - {src: skills/motor/SKILL.md, dst: /usr/share/ck-motor/skills/motor/SKILL.md}
      - {src: "docs/*", dst: /usr/share/doc/ck-motor/}
      - {src: LICENSE, dst: /usr/share/doc/ck-motor/copyright}

snapshot:
  # Orders builds between releases by their commits' times, so that a later one replaces an earlier.
  version_template: "{{ incpatch .Version }}-dev.{{ .CommitTimestamp }}"

checksum:
  name_template: checksums.txt

name: ptxscope
description: Reviews the GPU kernels in a pull request, with no GPU, by the rules in ptxscope.toml.
inputs:
  against:
    description: The revision to compare with. If empty, the committed baseline is used.
    default: ${{ github.event.pull_request.base.sha }}
  config:
    description: The configuration file. If empty, ptxscope.toml or pyproject.toml is found.
    default: ""
  packages:
    description: More pip requirements, split at spaces, such as the project's Triton release.
    default: ""
  sarif:
    description: A file to write the violations to as SARIF, for a later upload-sarif step.
    default: ""
runs:
  using: composite
  steps:
    # That event checks out the base, and has secrets. A review runs the code that it reviews.
    - name: Refuse an unsafe event
      if: github.event_name == 'pull_request_target'
      shell: bash
      env:
        PULL_HEAD: ${{ github.event.pull_request.head.sha }}
        PULL_REPOSITORY: ${{ github.event.pull_request.head.repo.full_name }}
      run: |
        refuse() {
          echo "::error title=ptxscope::Under pull_request_target, $1." \
            "Run this job on pull_request: it needs no secret and no write permission."
          exit 2
        }
        if [ "$PULL_REPOSITORY" != "$GITHUB_REPOSITORY" ]; then
          refuse "a fork's code would run with this repository's secrets"
        fi
        mapfile -t parents < <(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p')
        if [ "$(git rev-parse HEAD)" != "$PULL_HEAD" ] && [ "${parents[1]:-}" != "$PULL_HEAD" ]; then
          refuse "the checkout does not hold the pull request, so nothing of it would be reviewed"
        fi
    - uses: actions/setup-python@v5
      id: python
      with:
        python-version: "3.12"
        update-environment: false  # the job's later steps keep their own Python
    - name: Install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        PACKAGES: ${{ inputs.packages }}
      run: |
        # Off GitHub's own images, that Python does not find its libpython unaided.
        export LD_LIBRARY_PATH="${PYTHON%/*}/../lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        read -ra packages <<< "$PACKAGES"
        "$PYTHON" -m venv "$RUNNER_TEMP/ptxscope"
        "$RUNNER_TEMP/ptxscope/bin/pip" install --quiet "$GITHUB_ACTION_PATH" "${packages[@]}"
    - name: Check
      shell: bash
      env:
        AGAINST: ${{ inputs.against }}
        CONFIG: ${{ inputs.config }}
        SARIF: ${{ inputs.sarif }}
        PYTHON: ${{ steps.python.outputs.python-path }}
        PULL_BASE: ${{ github.event.pull_request.base.sha }}
        PULL_HEAD: ${{ github.event.pull_request.head.sha }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/*}/../lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        dots=""
        # The event's base may be older or newer than the one that the checkout was built on.
        if [ -n "$AGAINST" ] && [ "$AGAINST" = "$PULL_BASE" ]; then
          # From the commit itself, since a shallow clone hides its parents.
          mapfile -t parents < <(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p')
          if [ "${parents[1]:-}" = "$PULL_HEAD" ]; then
            AGAINST="${parents[0]}"
          else  # the branch itself is checked out: start where it left the base
            dots="..."
            if [ "$(git rev-parse --is-shallow-repository)" = true ]; then
              git fetch --quiet --unshallow origin "$AGAINST" "$(git rev-parse HEAD)" || true
            fi
          fi
        fi
        if [ -n "$AGAINST" ] && ! git cat-file -e "$AGAINST^{commit}" 2> /dev/null; then
          depth=()
          if [ -z "$dots" ]; then depth=(--depth=1); fi
          git fetch --quiet "${depth[@]}" origin "$AGAINST" || true  # check says what to do
        fi
        report="$RUNNER_TEMP/ptxscope.md"
        rm -f "$report"
        status=0
        "$RUNNER_TEMP/ptxscope/bin/ptxscope" check --annotate --format markdown -o "$report" \
          ${AGAINST:+--against "$AGAINST$dots"} ${CONFIG:+--config "$CONFIG"} \
          ${SARIF:+--sarif "$SARIF"} || status=$?
        if [ -f "$report" ]; then cat "$report" >> "$GITHUB_STEP_SUMMARY"; fi
        exit "$status"

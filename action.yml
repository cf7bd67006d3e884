name: Set up rocemu
description: Puts rocemu, an RDMA network card in a process, on the PATH
inputs:
  archive:
    description: The path or URL of an archive from `tools/dev dist`. Without one, rocemu is built once and cached
    default: ''
runs:
  using: composite
  steps:
    - id: source
      if: inputs.archive == ''
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action.sh" key >>"$GITHUB_OUTPUT"'
    - if: inputs.archive == ''
      uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/rocemu-cache
        key: ${{ steps.source.outputs.key }}
    - shell: bash
      env:
        ARCHIVE: ${{ inputs.archive }}
      run: '"$GITHUB_ACTION_PATH/packaging/action.sh" install "$ARCHIVE"'

# shellcheck shell=bash
# Completion for rocemu. It asks the program for its commands and options, and leaves all else to file names.

_rocemu() {
  local program=$1 word=$2 index choices=
  for ((index = 2; index < COMP_CWORD; ++index)); do
    [[ ${COMP_WORDS[index]} == -- ]] || continue
    if declare -F _command_offset >/dev/null; then _command_offset $((index + 1)); fi
    return
  done
  if ((COMP_CWORD == 1)); then
    choices="--help --version $("$program" --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p')"
  elif [[ $word == -* ]]; then
    choices=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^  \(-. \[ \)\?\(--[a-z-]\+\).*/\2/p')
  elif ((COMP_CWORD == 2)); then
    case ${COMP_WORDS[1]} in
      fault) choices='add list clear partition kill-qp cq-error remove-device' ;;
      capture) choices='start stop' ;;
      link) choices='down up' ;;
    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _rocemu rocemu

# Runs cells in this shell. `drivers/mod.rs` has the protocol.
#
# A cell is sourced, so that what it declares is global and a trap can leave it with `return`. The ERR trap does so
# at a failure under `set -e`. That cannot be done from within a function, or at an unset variable under `set -u`.
# There bash starts to exit, and the EXIT trap replaces it with a new bash that is given the same state.
#
# Descriptor 110 is the channel, 111 and 112 are stdout and stderr as the cell found them, and 113 is for text.
# shellcheck shell=bash disable=SC2016

_arenite_send() {
    builtin printf '%s\n' "$1" >&110
    TMOUT='' builtin read -r -n 1 _ <&110
}

_arenite_read_request() {
    builtin local IFS='' TMOUT='' _arenite_one
    builtin read -r _ || builtin return
    builtin read -r -d '' _arenite_number
    builtin read -r -d '' _
    builtin read -r -d '' _arenite_code
    _arenite_variables=''
    while builtin read -r -d '' _arenite_one && [[ $_arenite_one ]]; do
        builtin printf -v _arenite_variables '%s %s=%q' "$_arenite_variables" "${_arenite_one%%=*}" "${_arenite_one#*=}"
    done
}

_arenite_end_cell() {
    if ((_arenite_status != 0)); then
        _arenite_send "{\"error\":{\"name\":\"ExitStatus\",\"value\":\"$_arenite_status\",\"traceback\":\"\"}}"
    fi
    _arenite_send "{\"end\":$_arenite_number}"
}

# These options would disturb the driver. The next cell gets them back.
_arenite_suspend_options() {
    _arenite_options+=${-//[^aeuvx]/}
    builtin set +aeuvx
    builtin export -n _arenite_options _arenite_status
}

# A cell runs with 110 to 112 closed. Bash keeps them meanwhile under the first free numbers, hidden from programs.
_arenite_prepare_descriptors() {
    command exec 111>&1 || command exec 111> /dev/null
    command exec 112>&2 || command exec 112> /dev/null
    command exec {_arenite_channel}<&110 {_arenite_stdout}<&110 {_arenite_stderr}<&110
    command exec {_arenite_channel}<&- {_arenite_stdout}<&- {_arenite_stderr}<&-
}

# Prints every global variable, and destroys it. Unsetting a local one uncovers the next of that name.
_arenite_print_variables() {
    builtin shopt -u localvar_unset nocasematch
    while IFS=' =' builtin read -r _arenite_word _ _arenite_name _; do
        [[ $_arenite_word == declare && $_arenite_name =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || builtin continue
        case $_arenite_name in
            BASH_ENV | BASH_XTRACEFD) ;;
            _ | _arenite_word | _arenite_name | BASH | BASH_* | BASHOPTS | BASHPID | COMP_WORDBREAKS | DIRSTACK | EPOCH*) continue ;;
            EUID | FUNCNAME | GROUPS | HISTCMD | LINENO | PIPESTATUS | PPID | RANDOM | SHELLOPTS | SRANDOM | UID) continue ;;
            SECONDS) builtin echo "SECONDS=$SECONDS" && continue ;;
        esac
        builtin declare -g "$_arenite_name"
        while builtin declare -p "$_arenite_name" > /dev/null; do
            builtin echo "builtin unset -n $_arenite_name; builtin unset -v $_arenite_name"
            builtin declare -p "$_arenite_name"
            if [[ -R $_arenite_name ]]; then
                builtin unset -n "$_arenite_name" || builtin break
            else
                builtin unset -v "$_arenite_name" || builtin break
            fi
        done
    done <<< "$(builtin declare -p)"
}

# Prints commands that give a new bash the state of this one. The process itself keeps the rest.
_arenite_print_state() {
    builtin trap -p
    builtin printf 'builtin cd %q\n' "$PWD"
    for ((_arenite_word = ${#DIRSTACK[@]} - 1; _arenite_word > 0; _arenite_word--)); do
        builtin printf 'builtin pushd -n %q > /dev/null\n' "${DIRSTACK[_arenite_word]}"
    done
    builtin echo 'builtin shopt -s extglob'
    builtin declare -f
    (_arenite_print_variables)
    builtin shopt -p
    builtin set +o
    builtin alias -p
}

# Ends the cell with the status $1, and goes on in a new bash. The other arguments are the cell's own.
_arenite_replace_shell() {
    _arenite_suspend_options
    _arenite_status=$1
    if [[ ${FUNCNAME[2]-source} == source ]]; then _arenite_arguments=("${@:2}"); fi
    if [[ ! -e /dev/fd/110 ]]; then
        # By way of stdin, or the copy would be hidden from the new bash too.
        command exec <&"$_arenite_channel" 110<&0 < /dev/null >&"$_arenite_stdout" 2>&"$_arenite_stderr"
    fi
    # An ignored signal would stay so for good.
    builtin trap : INT
    builtin exec -c "$BASH" -c 'builtin trap : INT; IFS= builtin read -r -d "" _arenite_state <&113; exec 113<&-
        builtin eval "$_arenite_state" 2> /dev/null; builtin unset _arenite_state
        builtin trap -- "$_arenite_last_error_trap" ERR; _arenite_end_cell; builtin eval "$_arenite_loop"' \
        "$0" "${_arenite_arguments[@]}" 113<<< "$(_arenite_print_state 2> /dev/null)"
}

# $1 is the status, and the other arguments are the cell's own.
_arenite_on_exit() {
    { _arenite_suspend_options; } 2> /dev/null
    if ((BASHPID == $$ && $1 != 0 && _arenite_is_in_cell)); then _arenite_replace_shell "$@"; fi
    builtin return "$1"
}

# Like `_arenite_on_exit`, it lies between the cell and `_arenite_replace_shell`, which counts the calls.
_arenite_on_interrupt() {
    _arenite_replace_shell 130 "$@"
}

# This one is meant to end the shell.
exit() {
    { builtin set +x -- "${1-$?}" "${@:2}"; } 2> /dev/null
    _arenite_is_in_cell=0
    builtin exit "$@"
}

# Keeps our traps in place when a cell sets its own, and hides from the cell that this is a function.
trap() {
    { builtin local - && builtin set +x; } 2> /dev/null
    if [[ ${1-} == -- ]]; then builtin shift; fi
    if (($# == 1)) && [[ $1 != -* ]]; then builtin set -- - "$1"; fi
    if (($# < 2)) || [[ $1 == -?* ]]; then
        builtin trap "$@"
        builtin return
    fi
    builtin local _arenite_signal _arenite_action
    for _arenite_signal in "${@:2}"; do
        _arenite_action=$1
        case ${_arenite_signal^^}:$1 in
            EXIT:- | 0:-) if ((BASHPID == $$)); then _arenite_action=$_arenite_exit_trap; fi ;;
            EXIT:* | 0:*) if ((BASHPID == $$)); then _arenite_action="$_arenite_exit_trap; $1"; fi ;;
            ERR:-) _arenite_action=$_arenite_error_trap ;;
            *:- | *:) ;;
            RETURN:* | DEBUG:*) _arenite_action="case \${FUNCNAME-} in trap | _arenite_*) ;; *) $1"$'\n;; esac' ;;
        esac
        builtin trap -- "$_arenite_action" "$_arenite_signal" || builtin return
        # No function can see this trap.
        if [[ ${_arenite_signal^^} == ERR ]]; then _arenite_last_error_trap=$_arenite_action; fi
    done
}

_arenite_exit_trap='_arenite_on_exit $? "$@" && :'
_arenite_error_trap='{ _arenite_failure=$?
    builtin export -n _arenite_failure
    if [[ $- == *e* && $BASHPID == "$$" && ${#BASH_SOURCE[@]} == 1 && ${FUNCNAME-source} == source ]]; then
        _arenite_suspend_options
        builtin return "$_arenite_failure"
    fi; } 2> /dev/null'
_arenite_interrupt_trap='if ((${#BASH_SOURCE[@]} == 1)) && [[ ${FUNCNAME-source} == source ]]; then
        builtin return 130
    elif ((${#BASH_SOURCE[@]} > 1)) && [[ ${FUNCNAME-} != _arenite_* ]]; then
        _arenite_on_interrupt "$@"
    fi'

# Without `builtin`, the `||` would turn `set -e` off for the whole cell.
_arenite_source='builtin . /dev/fd/113 || { _arenite_status=$?; } 2> /dev/null'

# The inner loop takes a stray `break`.
_arenite_loop='
builtin declare -ft trap
while _arenite_read_request <&110; do
    _arenite_arguments=("$@") _arenite_status=0 _arenite_is_in_cell=1
    _arenite_code="exec 113<&-; _arenite_options=; ${_arenite_options:+builtin set -$_arenite_options; }$_arenite_code"
    _arenite_command=$_arenite_source
    if [[ $_arenite_variables ]]; then _arenite_command="$_arenite_variables eval \"\$_arenite_source\""; fi
    _arenite_prepare_descriptors
    builtin trap -- "$_arenite_interrupt_trap" INT
    _arenite_send "{\"begin\":$_arenite_number}"
    for _ in once; do
        builtin eval "$_arenite_command" 110<&- 111>&- 112>&- 113<<< "$_arenite_code"
        { _arenite_suspend_options; } 2> /dev/null
    done
    _arenite_suspend_options
    _arenite_is_in_cell=0
    builtin trap : INT
    _arenite_end_cell
done'

unset ARENITE_DRIVER
shopt -s expand_aliases
exec 110<&3 3<&-
_arenite_options='' _arenite_is_in_cell=0 _arenite_last_error_trap=$_arenite_error_trap
builtin trap : INT
builtin trap -- "$_arenite_error_trap" ERR
builtin trap -- "$_arenite_exit_trap" EXIT
eval "$_arenite_loop"

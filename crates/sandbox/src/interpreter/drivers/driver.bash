# Runs cells in this shell. `drivers/mod.rs` has the protocol.
# shellcheck shell=bash
unset ARENITE_DRIVER
shopt -s expand_aliases

_arenite_send() {
    builtin printf '%s\n' "$1" >&3
    builtin read -r -n 1 _ <&3
}

trap '' INT
while builtin read -r _ <&3; do
    IFS= builtin read -r -d '' _arenite_number <&3
    IFS= builtin read -r -d '' _ <&3
    IFS= builtin read -r -d '' _arenite_code <&3
    _arenite_variables=
    while IFS= builtin read -r -d '' _arenite_one <&3 && [[ $_arenite_one ]]; do
        builtin printf -v _arenite_variables '%s %s=%q' "$_arenite_variables" "${_arenite_one%%=*}" "${_arenite_one#*=}"
    done
    _arenite_send "{\"begin\":$_arenite_number}"
    _arenite_status=0
    trap 'return 130 2> /dev/null' INT
    # A file that is sourced can be left with `return`, and what it declares is global.
    builtin eval "$_arenite_variables . /dev/fd/4" 3<&- 4<<< "exec 4<&-; $_arenite_code" || _arenite_status=$?
    trap '' INT
    if ((_arenite_status != 0)); then
        _arenite_send "{\"error\":{\"name\":\"ExitStatus\",\"value\":\"$_arenite_status\",\"traceback\":\"\"}}"
    fi
    _arenite_send "{\"end\":$_arenite_number}"
done

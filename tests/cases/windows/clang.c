/* Starts the command line in the variable COMMAND, as a compiler would, and prints its whole exit code.
   With HOLD it has that file open meanwhile, as most programs do: others may read it, and not delete it.
   With KILL it ends the command as soon as the file `running` is there. */
#include <stdio.h>
#include <windows.h>

int wmain(void) {
    static wchar_t line[1 << 15];
    STARTUPINFOW startup = {sizeof startup};
    PROCESS_INFORMATION child;
    DWORD code;
    if (_wgetenv(L"HOLD") &&
        CreateFileW(_wgetenv(L"HOLD"), GENERIC_READ, FILE_SHARE_READ, NULL, OPEN_EXISTING, 0, NULL) == INVALID_HANDLE_VALUE)
        return 2;
    GetEnvironmentVariableW(L"COMMAND", line, ARRAYSIZE(line));
    if (!CreateProcessW(NULL, line, NULL, NULL, TRUE, 0, NULL, NULL, &startup, &child)) return 3;
    if (getenv("KILL")) {
        while (GetFileAttributesW(L"running") == INVALID_FILE_ATTRIBUTES && WaitForSingleObject(child.hProcess, 20)) {}
        TerminateProcess(child.hProcess, 9);
    }
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &code);
    printf("exit %lx\n", code);
    return 0;
}

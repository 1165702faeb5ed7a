/* A real tool's stand-in. It prints its file's name and its arguments, and keeps a response file as `received`.
   It exits with TOOL_STATUS. With TOOL_WAITS it holds the file `running` open until it is ended. */
#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <windows.h>

static void print(const wchar_t *text) {
    static char bytes[1 << 17];
    WideCharToMultiByte(CP_UTF8, 0, text, -1, bytes, sizeof bytes, NULL, NULL);
    if (!getenv("TOOL_IS_QUIET")) puts(bytes);
}

/* A tool takes a moment to tidy up, and whoever started it has to wait for that. */
static BOOL WINAPI tidy_up(DWORD event) {
    Sleep(300);
    fclose(fopen("interrupted", "w"));
    ExitProcess(STATUS_CONTROL_C_EXIT);
}

int wmain(int count, wchar_t **arguments) {
    _setmode(1, _O_BINARY);
    print(wcsrchr(arguments[0], L'\\') ? wcsrchr(arguments[0], L'\\') + 1 : arguments[0]);
    for (int index = 1; index < count; index++) {
        print(arguments[index]);
        if (arguments[index][0] == L'@') CopyFileW(arguments[index] + 1, L"received", FALSE);
    }
    if (getenv("TOOL_WAITS")) {
        SetConsoleCtrlHandler(tidy_up, TRUE);
        CreateFileW(L"running", GENERIC_WRITE, 0, NULL, CREATE_ALWAYS, FILE_FLAG_DELETE_ON_CLOSE, NULL);
        Sleep(120000);
    }
    return getenv("TOOL_STATUS") ? strtoul(getenv("TOOL_STATUS"), NULL, 0) : 0;
}

/* Plays what NTFS has and Wine lacks, as Microsoft documents it: streams, extended attributes and owners.
   fatlink.exe loads it as bcryptprimitives.dll. What the file with inode N has is kept in the directory ntfs/N:
   a file for each stream, the list of extended attributes in `.ea`, and the owner in `.owner`, in SDDL.
   The variable REFUSE names the one of `streams`, `.ea` and `.owner` that cannot be set. */
#include "../../wine/bcryptprimitives.c"

#include <sddl.h>
#include <stdio.h>

#define DENIED 0xc0000022
#define TOO_SMALL 0xc0000023
#define NO_EAS 0xc0000052

typedef struct {
    ULONG_PTR status, information;
} IoStatus;
LONG NTAPI NtQuerySecurityObject(HANDLE, ULONG, void *, ULONG, ULONG *);
LONG NTAPI NtSetSecurityObject(HANDLE, ULONG, void *);

static BOOL refuses(const WCHAR *what) { return _wgetenv(L"REFUSE") && !wcscmp(_wgetenv(L"REFUSE"), what); }

static WCHAR *kept(HANDLE file, const WCHAR *name) {
    BY_HANDLE_FILE_INFORMATION information;
    GetFileInformationByHandle(file, &information);
    WCHAR *path = calloc(MAX_PATH, sizeof *path);
    swprintf(path, MAX_PATH, L"ntfs\\%llu", (ULONGLONG)information.nFileIndexHigh << 32 | information.nFileIndexLow);
    CreateDirectoryW(path, NULL);
    return wcscat(wcscat(path, L"\\"), name);
}

static WCHAR *kept_for_path(const WCHAR *path, const WCHAR *name) {
    HANDLE file = CreateFileW(path, 0, 7, NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    WCHAR *result = kept(file, name);
    CloseHandle(file);
    return result;
}

static size_t load(HANDLE file, const WCHAR *name, void *buffer, size_t capacity) {
    FILE *stored = _wfopen(kept(file, name), L"rb");
    size_t size = stored ? fread(buffer, 1, capacity, stored) : 0;
    if (stored)
        fclose(stored);
    return size;
}

static LONG store(HANDLE file, const WCHAR *name, const void *bytes, size_t size) {
    if (refuses(name))
        return DENIED;
    FILE *stored = _wfopen(kept(file, name), L"wb");
    fwrite(bytes, 1, size, stored);
    return fclose(stored);
}

static HANDLE WINAPI create_file(const WCHAR *path, DWORD access, DWORD sharing, SECURITY_ATTRIBUTES *security,
                                 DWORD creation, DWORD flags, HANDLE model) {
    WCHAR *file = wcsdup(path), *type = wcsstr(file, L":$DATA");
    if (type && creation != OPEN_EXISTING && refuses(L"streams")) {
        SetLastError(ERROR_ACCESS_DENIED);
        return INVALID_HANDLE_VALUE;
    }
    if (type) {
        *type = 0;
        WCHAR *name = wcsrchr(file, ':');
        *name++ = 0;
        path = kept_for_path(file, name);
    }
    return CreateFileW(path, access, sharing, security, creation, flags, model);
}

static HANDLE WINAPI find_first_stream(const WCHAR *path, int level, WIN32_FIND_STREAM_DATA *stream, DWORD flags) {
    WIN32_FIND_DATAW dot;
    wcscpy(stream->cStreamName, L"::$DATA");
    return FindFirstFileW(kept_for_path(path, L"*"), &dot);
}

static BOOL WINAPI find_next_stream(HANDLE search, WIN32_FIND_STREAM_DATA *stream) {
    for (WIN32_FIND_DATAW found; FindNextFileW(search, &found);)
        if (found.cFileName[0] != '.')
            return swprintf(stream->cStreamName, MAX_PATH, L":%ls:$DATA", found.cFileName);
    SetLastError(ERROR_HANDLE_EOF);
    return FALSE;
}

static LONG NTAPI query_ea(HANDLE file, IoStatus *status, void *list, ULONG capacity) {
    return (status->information = load(file, L".ea", list, capacity)) ? 0 : NO_EAS;
}

static LONG NTAPI set_ea(HANDLE file, IoStatus *status, void *list, ULONG size) { return store(file, L".ea", list, size); }

static LONG NTAPI query_security(HANDLE file, ULONG part, void *buffer, ULONG capacity, ULONG *size) {
    char owner[256] = "";
    void *descriptor;
    if (part != OWNER_SECURITY_INFORMATION || !load(file, L".owner", owner, sizeof owner - 1))
        return NtQuerySecurityObject(file, part, buffer, capacity, size);
    ConvertStringSecurityDescriptorToSecurityDescriptorA(owner, SDDL_REVISION_1, &descriptor, size);
    return *size > capacity ? TOO_SMALL : !memcpy(buffer, descriptor, *size);
}

static LONG NTAPI set_security(HANDLE file, ULONG part, void *descriptor) {
    char *owner;
    if (part != OWNER_SECURITY_INFORMATION)
        return NtSetSecurityObject(file, part, descriptor);
    ConvertSecurityDescriptorToStringSecurityDescriptorA(descriptor, SDDL_REVISION_1, part, &owner, NULL);
    return store(file, L".owner", owner, strlen(owner));
}

static void replace_import(const char *name, void *function) {
    char *base = (char *)GetModuleHandleW(NULL);
    IMAGE_NT_HEADERS *headers = (void *)(base + ((IMAGE_DOS_HEADER *)base)->e_lfanew);
    DWORD table = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress, protection;
    for (IMAGE_IMPORT_DESCRIPTOR *library = (void *)(base + table); library->Name; library++) {
        void **slot = (void **)(base + library->FirstThunk);
        for (ULONG_PTR *import = (void *)(base + library->OriginalFirstThunk); *import; import++, slot++)
            if (!strcmp((char *)((IMAGE_IMPORT_BY_NAME *)(base + *import))->Name, name)) {
                VirtualProtect(slot, sizeof *slot, PAGE_READWRITE, &protection);
                *slot = function;
            }
    }
}

__attribute__((constructor)) static void start(void) {
    replace_import("CreateFileW", create_file);
    replace_import("FindFirstStreamW", find_first_stream);
    replace_import("FindNextStreamW", find_next_stream);
    replace_import("NtQueryEaFile", query_ea);
    replace_import("NtSetEaFile", set_ea);
    replace_import("NtQuerySecurityObject", query_security);
    replace_import("NtSetSecurityObject", set_security);
}
